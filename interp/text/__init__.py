"""Chat templates, reasoning formats, sentences and the cursor that follows a response."""
