"""Tables and GeoJSON files of a discovery run."""
