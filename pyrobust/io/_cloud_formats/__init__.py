"""The parsers of point clouds and meshes."""
