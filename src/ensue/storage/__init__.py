"""Tables, connections and transactions, alike on every database."""
