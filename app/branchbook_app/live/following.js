// A streaming card scrolls to its end until the user scrolls up. It can also grow when skipped content is rendered.
function isFollowing(body) {
  return body.scrollTop === body.lastAutoScrollTop || body.scrollHeight - body.scrollTop - body.clientHeight < 40;
}

// Smooth scrolling would stop at the old end of the content, which keeps growing.
function handleEndKey(event) {
  const body = event.target;
  if (event.key !== "End" || !body.matches(".bb-running > .bb-body")) return;
  event.preventDefault();
  scrollToEnd(body);
}

function scrollToEnd(body) {
  body.scrollTop = body.scrollHeight;
  body.lastAutoScrollTop = body.scrollTop;
}
