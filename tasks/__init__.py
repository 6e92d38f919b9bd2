"""SeqIO tasks."""
