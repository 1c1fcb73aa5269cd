"""The notebook's dialogs. They are rendered over the live socket, since Streamlit's own take 150 to 450 ms to open."""
