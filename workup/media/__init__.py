"""Opens attached files. `request` measures and decodes images, PDFs, audio and video, and `letters` reads text.

Nothing is imported here, so that each process loads only the decoders that it uses.
"""
