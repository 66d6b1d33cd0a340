"""A plain Flower app. Two lines, marked in the apps, hide each update from the server."""
