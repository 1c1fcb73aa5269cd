// Preserves keyboard focus while the page is patched.

// Returns a function that restores the focus, to the nearest control if a patch replaced the focused control.
function captureFocus() {
  const focused = document.activeElement;
  const container = focused?.closest(".bb-card:not(dialog *), .bb-cell, .bb-bar, dialog");
  const previousSibling = container?.previousElementSibling;
  return () => {
    if (!container || focused === document.activeElement) return;
    // Another version of a cell may have replaced it.
    const currentContainer = container.isConnected ? container : previousSibling ? previousSibling.nextElementSibling : document.querySelector(".bb-cell");
    if (!currentContainer?.isConnected || !currentContainer.firstChild) return focusPromptBox();
    const findVisible = (selector) => [...currentContainer.querySelectorAll(selector)].find((control) => control.checkVisibility());
    const replacement = focused.isConnected ? focused : findReplacement(focused, currentContainer);
    (replacement ?? findVisible("[autofocus]") ?? findVisible("button"))?.focus({ preventScroll: true });
  };
}

// Finds the control in `container` that replaced `previous`. A button's label or a pager's target may have changed.
function findReplacement(previous, container) {
  const getLabel = (control) => control.closest("label")?.firstChild.textContent;
  if (!previous.matches("button")) return getLabel(previous) ? [...container.querySelectorAll(previous.localName)].find((control) => getLabel(control) === getLabel(previous)) : undefined;
  const matchesData = (name) => (button) => button.dataset[name] === previous.dataset[name];
  const candidates = [...container.querySelectorAll("button")].filter(matchesData("do")).filter(matchesData("press"));
  const labelMatches = candidates.filter((button) => button.textContent === previous.textContent);
  return (labelMatches.length ? labelMatches : candidates).find(matchesData("id")) ?? labelMatches[0];
}

// The fallback when the focused element is removed. Skipped on touch devices, whose keyboard would cover the page.
function focusPromptBox() {
  if (matchMedia("(pointer: coarse)").matches) return;
  document.querySelector(PROMPT_BOX)?.focus({ preventScroll: true });
}

// A click leaves an invisible caret. Behind a modal dialog, Chromium would search the whole page to reposition it.
function clearCaret() {
  if (document.activeElement.matches("button") && getSelection().isCollapsed) getSelection().removeAllRanges();
}
