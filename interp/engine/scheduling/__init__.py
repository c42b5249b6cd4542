"""What each step of the paged cache computes, within the limits on rows and memory."""
