"""What the tests stand on: the server, the clients' drivers, and a look at the wire."""
