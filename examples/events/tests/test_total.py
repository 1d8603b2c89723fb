from events.event_pb2 import Event
from events.total import total


def test_a_batch_is_added_up():
    assert total([Event(cents=cents).SerializeToString() for cents in (2, 3)]) == 5
