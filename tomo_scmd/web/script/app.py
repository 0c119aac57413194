"""Entry script of `tomo-scmd app`, alone in its directory, which Streamlit adds to `sys.path`."""

from tomo_scmd.web.main import main

main()
