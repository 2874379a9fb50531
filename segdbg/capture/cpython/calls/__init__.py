"""The call by which Python entered native code, read from the frame's value stack."""
