"""The Streamlit pages, one package each."""
