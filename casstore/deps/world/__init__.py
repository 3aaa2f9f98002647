"""What a build reads and does outside its code, whoever does it: Python, a library or a program.

c/, tap.py      the tap, which reports each call of the C library that matters
activities.py   gives each report to its build
activity.py     what one build has done, gathered from those reports
links.py        the links that it has made, which lead to other paths
zones.py        which paths are the user's
files.py        from the paths that it touched to inputs and outputs
absences.py     keeps credentials out of the facts about absent paths
programs.py     from the programs that it ran to facts
network.py      from its sockets and requests to facts
refs.py         what it asks of a store
facts.py        all of those together, spelt so that a teammate can check them
"""
