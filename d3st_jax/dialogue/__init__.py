"""Records for services, dialogues and states, and the readers that make them."""
