"""A button that starts paid calls, beside their quote."""

from collections.abc import Iterable

import streamlit as st

from branchbook.core.cost_estimate import Quote, sum_quotes
from branchbook.core.overrun import is_overrun, needs_confirmation


def render_quoted_button(label: str, key: str, quotes: Iterable[Quote], caption: str) -> bool:
    """Return whether it was clicked. It is never disabled: a click may arrive with the edit that would enable it.

    If that edit raises `quotes` well above the displayed total, and enough to need confirmation, require another click.
    """
    _, high_usd, unpriced_count = sum_quotes(quotes)
    previous_usd, previous_unpriced_count = st.session_state.get(f"quote of {key}", (high_usd, unpriced_count))
    with st.container(horizontal=True, vertical_alignment="center"):
        is_clicked = st.button(label, key, type="primary")
        st.markdown(caption)
    st.session_state[f"quote of {key}"] = high_usd, unpriced_count
    is_raised = is_overrun(high_usd, previous_usd) or (unpriced_count and not previous_unpriced_count)
    if is_clicked and is_raised and needs_confirmation(high_usd, unpriced_count):
        st.warning("Your last edit raised the quote. Click again to accept it.", icon=":material/payments:")
        return False
    return is_clicked
