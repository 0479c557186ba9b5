"""Code generation. Each backend registers its own operators and script namespaces."""
