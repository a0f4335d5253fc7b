"""What takes the user's keys: the editor, pickers, the pager and approval questions."""
