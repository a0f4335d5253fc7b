"""What every layer agrees on: events, their fold, and the words said to the model. No I/O."""
