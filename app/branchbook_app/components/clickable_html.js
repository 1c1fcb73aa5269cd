const COLLAPSE = '[data-testid="stSidebarCollapseButton"] button';

export default function ({ data, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".bb") ?? parentElement.appendChild(document.createElement("div"));
  root.className = "bb";
  if (root.renderedHtml !== data.html) {
    const getClickables = () => [...root.querySelectorAll("[data-value]")];
    const [focused, index] = [document.activeElement, getClickables().indexOf(document.activeElement)];
    root.innerHTML = root.renderedHtml = data.html;
    // If the focused element was removed, as "Show more" is, focus the element now at its index.
    const match = index >= 0 && getClickables().find((element) => element.dataset.value === focused.dataset.value);
    if (index >= 0) (match || getClickables()[index])?.focus({ preventScroll: true });
  }
  root.onclick = (event) => {
    const clicked = event.target.closest("[data-value]");
    // With one of these keys, a link opens in a new tab.
    if (!clicked || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    setTriggerValue("pressed", clicked.dataset.value);
    // On a phone the sidebar would otherwise keep covering the selected page.
    const collapse = root.closest('[data-testid="stSidebar"]')?.querySelector(COLLAPSE);
    if (clicked.href && matchMedia("(width < 768px)").matches) collapse?.click();
  };
}
