"""Knowledge-seeking turns (KSTs): cutting them from turns, mining them, and their tables."""
