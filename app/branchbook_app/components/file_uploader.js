// Streamlit labels its drop zone but gives it role="presentation", which hides the label from screen readers.
export default ({ parentElement }) => {
  const container = parentElement.closest('[data-testid="stVerticalBlock"]');
  const fixRole = () => container.querySelector('section[role="presentation"]')?.setAttribute("role", "group");
  const observer = new MutationObserver(fixRole);
  observer.observe(container, { childList: true, subtree: true });
  fixRole();
  return () => observer.disconnect();
}
