"""How many seconds a server may take."""

CONNECT = 10.0
READ = 20.0
