"""The fedguild command."""
