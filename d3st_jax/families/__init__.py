"""The kinds of tracker."""
