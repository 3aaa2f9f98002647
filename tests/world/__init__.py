"""What a build reads and does outside its code, with the real libraries, tools and servers."""
