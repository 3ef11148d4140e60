//! Accepting Pheme's clients, with or without TLS.
