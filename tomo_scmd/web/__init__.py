"""The Streamlit app, which collects settings, runs reconstructions and displays the results."""
