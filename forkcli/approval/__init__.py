"""What needs the user's approval, and the queue of questions."""
