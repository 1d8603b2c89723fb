"""The step `stubs` adds the module event_pb2 to this package."""
