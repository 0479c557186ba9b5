"""How threads and asynchronous work wait for each other, and the order that this gives."""
