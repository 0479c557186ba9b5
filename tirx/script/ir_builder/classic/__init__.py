"""The builder for classic TVMScript."""
