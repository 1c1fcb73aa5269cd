"""Model providers: catalog, connections, name resolution, history adaptation, protocols and back ends."""
