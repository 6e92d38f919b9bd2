"""The live tracker."""
