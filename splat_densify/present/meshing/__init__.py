"""From Gaussians to a triangle mesh. It needs the `mesh` extra.

`depth_maps` renders what the cameras see, `fusion` finds the distance to the surface on which they agree,
`surface` turns that into triangles, and `files` writes them.
"""
