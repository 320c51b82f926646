"""The Streamlit pages. They draw; every number comes from `wgfarm`."""
