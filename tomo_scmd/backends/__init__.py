"""Selection of the projector back end and the device, and the public `Projector`."""
