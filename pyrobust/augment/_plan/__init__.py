"""What steps ask for: each image gets a queue of passes, and like passes run as one native call."""
