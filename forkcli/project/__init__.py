"""What a project and its user give the agent in Markdown files, such as roles."""
