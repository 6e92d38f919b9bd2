"""What trains, decodes and scores an experiment."""
