"""What a cached call depends on: found by a walk and a trace, and checked on each hit."""
