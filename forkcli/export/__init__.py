"""A session in the forms that people share."""
