"""The route by which either engine reads SeqIO's tasks."""
