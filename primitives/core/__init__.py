"""What every primitive is made of: layouts, the base class, the builder, and the nodes that it writes."""
