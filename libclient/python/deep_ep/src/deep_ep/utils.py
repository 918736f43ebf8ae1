from epd.deep_ep import EventHandle, EventOverlap

__all__ = ["EventHandle", "EventOverlap"]
