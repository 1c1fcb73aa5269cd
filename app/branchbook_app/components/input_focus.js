// Keeps a focused field from swallowing a click on a button or a keyboard shortcut, on every page.
const BUTTON = ':is([data-testid="stButton"], [data-testid="stFormSubmitButton"], dialog.bb) button';
const SHORTCUT = '[data-testid="stButton"] kbd';

const getEditedField = () => (document.activeElement?.matches("input, textarea") ? document.activeElement : null);

// Blur commits a field, and the rerun could move the button away before the mouse is released.
// So the field keeps the focus until the click, and its value is sent with that.
function deferBlur(event) {
  if (getEditedField() && event.target.closest?.(BUTTON)) event.preventDefault();
}

function commitField(event) {
  if (getEditedField()) event.target.closest?.(BUTTON)?.focus();
}

// Streamlit ignores shortcuts while any <input> has the focus, even one that takes no text.
function releaseToggle(event) {
  const isShortcutKey = /^\w$/.test(event.key) && !(event.ctrlKey || event.metaKey || event.altKey);
  if (isShortcutKey && event.target.matches?.("[type=checkbox], [type=radio]") && document.querySelector(SHORTCUT)) {
    event.stopImmediatePropagation();
    document.body.dispatchEvent(new KeyboardEvent("keydown", event));
  }
}

// A select box keeps the focus after its list closes, and would take the next shortcut as search text.
function releaseSelectBox(mutations) {
  for (const { target, oldValue } of mutations) {
    const hasClosed = oldValue === "true" && target.ariaExpanded === "false";
    if (hasClosed && target.matches(".st-key-review-scope input")) requestAnimationFrame(() => target.blur());
  }
}

export default function () {
  const controller = new AbortController();
  const options = { capture: true, signal: controller.signal };
  addEventListener("mousedown", deferBlur, options);
  addEventListener("click", commitField, options);
  addEventListener("keydown", releaseToggle, options);
  const observer = new MutationObserver(releaseSelectBox);
  observer.observe(document.body, { subtree: true, attributeFilter: ["aria-expanded"], attributeOldValue: true });
  return () => {
    controller.abort();
    observer.disconnect();
  };
}
