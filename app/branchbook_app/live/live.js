// The browser side of the live socket: it applies HTML patches rendered in Python, and sends user events.

const STREAMLIT_ACTIONS = new Set(["go", "repeat", "delete"]);
const PROMPT_BOX = '[data-testid="stChatInputTextArea"]';
const SEND_BUTTON = '[data-testid="stChatInputSubmitButton"]';
// Only Streamlit has the uploaded files, and only a rerun clears its last error message.
const NEEDS_STREAMLIT = '[data-testid="stFileChip"], .st-key-unsent *';

export default function (component) {
  // Two regions are mounted on a page, and they share one socket.
  window.branchbookLive ??= new LiveClient();
  return window.branchbookLive.mount(component);
}

class LiveClient {
  mounts = new Map();
  regions = new Map();
  // Identifies this page load to the server across reconnections.
  sessionId = crypto.getRandomValues(new Uint8Array(16)).toHex();
  dialog = new Dialog((message) => (message.pressed || this.isConnected) && this.send(message));

  constructor() {
    // A revealed cell is kept in view as it grows, until the user scrolls, clicks or types.
    for (const type of ["wheel", "touchmove", "pointerdown", "keydown"]) {
      document.addEventListener(type, () => (this.revealedCell = undefined), { capture: true, passive: true });
    }
    document.addEventListener("click", ({ target }) => {
      if (!target.closest(".bb-checks")) document.querySelector(".bb-checks > [open]")?.removeAttribute("open");
      if (target.closest(SEND_BUTTON)) {
        this.submittedAt = performance.now();
        this.putNotebookInUrl();
      }
      // Dialogs have code blocks too.
      if (target.dataset.copy) copyToClipboard(target, Promise.resolve(target.closest(".bb-code").querySelector("pre").textContent));
    });
    document.addEventListener("click", clearCaret, { capture: true });
    document.addEventListener("keydown", (event) => this.sendOnEnter(event), { capture: true });
    document.addEventListener("keydown", handleEndKey);
    setInterval(() => this.reportTyping(), 400);
    this.cellObserver = new IntersectionObserver((entries) => this.requestCells(entries), { scrollMargin: "1500px" });
  }

  get isConnected() {
    return this.socket?.readyState === WebSocket.OPEN;
  }

  mount({ data, parentElement, setTriggerValue }) {
    if (data.notebook !== this.notebook) {
      this.notebook = data.notebook;
      this.regions.clear();
      this.cellObserver.disconnect();
      this.dialog.hide();
      this.serverFrame = this.linked = this.pendingPrompt = this.isStored = undefined;
    }
    this.frame = data.frame;
    this.cursor = data.cursor;
    this.key ??= data.key;
    if (data.linked && data.linked !== this.linked) this.pendingLink = this.linked = data.linked;
    // Remove the link from the URL, or a reload would leave the branch that the user has since selected.
    if (data.linked) history.replaceState(history.state, "", `?notebook=${this.notebook}`);
    const root = parentElement.querySelector(".bb") ?? parentElement.appendChild(document.createElement("div"));
    root.className = "bb";
    const [red, green, blue] = getComputedStyle(parentElement).color.match(/\d+/g).map(Number);
    this.dark = red + green + blue > 384;
    root.style.colorScheme = this.dialog.element.style.colorScheme = this.dark ? "dark" : "light";
    if (root.firstChild !== this.getRegion(data.region)) root.replaceChildren(this.getRegion(data.region));
    root.onclick = (event) => this.handleClick(event);
    this.mounts.set(data.region, { root, setTriggerValue });
    this.updateSubscription();
    return () => {
      if (this.mounts.get(data.region)?.root === root) this.mounts.delete(data.region);
      this.updateSubscription();
    };
  }

  updateSubscription() {
    if (!this.socket) return this.connect();
    const notebook = this.mounts.size ? this.notebook : "";
    if (!notebook) {
      this.notebook = undefined;
      this.dialog.hide();
    }
    const subscription = JSON.stringify({ do: "watch", notebook, dark: this.dark, frame: this.frame, cursor: this.cursor });
    if (!this.isConnected) return;
    if (subscription !== this.lastSubscription) {
      this.socket.send((this.lastSubscription = subscription));
      this.reportedText = undefined;
    }
    if (this.pendingLink) this.send({ do: "follow_link", id: this.pendingLink });
    this.pendingLink = undefined;
  }

  connect() {
    this.socket = new WebSocket(`${location.origin.replace("http", "ws")}/live/socket?session=${this.sessionId}`);
    this.socket.onopen = () => {
      this.lastSubscription = undefined;
      this.updateSubscription();
      this.dialog.sendInput();
      // The response was lost. The idempotency key makes resending safe.
      if (this.pendingPrompt !== undefined) this.send({ do: "send", text: this.pendingPrompt.toWellFormed(), key: this.key });
    };
    this.socket.onmessage = ({ data, target }) => {
      this.applyUpdate(JSON.parse(data));
      requestAnimationFrame(() => target.readyState === WebSocket.OPEN && target.send("drawn"));
    };
    this.socket.onclose = () => setTimeout(() => this.connect(), 500);
  }

  send(message) {
    if (this.isConnected) this.socket.send(JSON.stringify(message));
    else showToast("Branchbook is not reachable, so nothing was done. Is it still running?");
  }

  getRegion(key) {
    if (!this.regions.has(key)) {
      const element = document.createElement("div");
      if (key.startsWith("cell:")) this.cellObserver.observe(Object.assign(element, { id: key, className: "bb-cell" }));
      if (key.startsWith("field:")) element.id = key;
      // Safari scrolls by keyboard only what can take the focus.
      if (key.endsWith(":body")) element.tabIndex = 0;
      this.regions.set(key, element);
    }
    return this.regions.get(key);
  }

  // A Streamlit rerun would delay the requests. The key is reused until the response arrives, so a repeat is a no-op.
  sendOnEnter(event) {
    const promptBox = event.target;
    const isPlainEnter = event.key === "Enter" && !(event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing);
    if (!isPlainEnter || !promptBox.matches(PROMPT_BOX)) return;
    if (promptBox.value.trim()) this.putNotebookInUrl();
    if (!promptBox.value.trim() || document.querySelector(NEEDS_STREAMLIT) || (!this.isConnected && this.pendingPrompt === undefined)) {
      this.submittedAt = performance.now();
      return;
    }
    event.preventDefault();
    event.stopPropagation();
    if (this.pendingPrompt === undefined) this.send({ do: "send", text: (this.pendingPrompt = promptBox.value).toWellFormed(), key: this.key });
  }

  // Called on submit too, so that a reload finds a new notebook even before the server has answered.
  putNotebookInUrl() {
    if (!this.isStored) history.replaceState(history.state, "", `?notebook=${this.notebook}`);
  }

  // So that a reload keeps the lineup of a notebook that is not stored yet.
  putDraftInUrl() {
    const query = `?draft=${this.notebook}`;
    if (location.pathname !== "/" || location.search === query || location.search.includes("notebook=")) return;
    history.replaceState(history.state, "", query);
  }

  handleSendResult({ key }, isGone) {
    const [promptBox, sent] = [document.querySelector(PROMPT_BOX), this.pendingPrompt];
    this.pendingPrompt = undefined;
    if (isGone) return;
    // Without a new key the prompt was rejected. Submitting through Streamlit shows the error.
    if (!key) return document.querySelector(SEND_BUTTON)?.click();
    this.key = key;
    if (!promptBox?.value.startsWith(sent)) return;
    // React detects a new value only if it is set through the native setter and followed by an input event.
    Object.getOwnPropertyDescriptor(HTMLTextAreaElement.prototype, "value").set.call(promptBox, promptBox.value.slice(sent.length));
    promptBox.dispatchEvent(new Event("input", { bubbles: true }));
  }

  reportTyping() {
    const text = document.querySelector(PROMPT_BOX)?.value.toWellFormed() ?? "";
    if (text !== this.reportedText && this.isConnected) this.send({ do: "typed", text: (this.reportedText = text) });
  }

  removeRegion(key) {
    if (this.regions.has(key)) this.cellObserver.unobserve(this.regions.get(key));
    this.regions.delete(key);
  }

  requestCells(entries) {
    const ids = entries.filter((entry) => entry.isIntersecting).map((entry) => entry.target.id.slice("cell:".length));
    if (ids.length && this.isConnected) this.send({ do: "near", ids });
  }

  applyUpdate({ notebook, regions, drop, frame, stored, reveal, download, reopen, problem, gone, sent }) {
    if (sent) this.handleSendResult(sent, gone);
    // A rerun creates another unsaved notebook. It would close the dialog, which may hold input to copy.
    if (gone && !this.dialog.key) this.sendToStreamlit({ do: "refresh" });
    if (problem) return showToast(problem);
    if (notebook !== this.notebook) return;
    if (drop.includes(this.dialog.key)) this.dialog.hide();
    const restoreFocus = captureFocus();
    const following = [...this.getRegion("cells").querySelectorAll(".bb-running > .bb-body")].filter(isFollowing);
    for (const [key, region] of Object.entries(regions)) this.patchRegion(key, ...region);
    for (const key of drop) this.removeRegion(key);
    following.forEach(scrollToEnd);
    restoreFocus();
    if (reopen) this.dialog.dismissedKey = undefined;
    for (const key in regions) if (key.startsWith("dialog:")) this.dialog.show(key, this.getRegion(key));
    if (download) Object.assign(document.createElement("a"), { href: download, download: "" }).click();
    if (stored && this.isStored === false) this.putNotebookInUrl();
    this.isStored = stored ?? this.isStored;
    if (stored === false) this.putDraftInUrl();
    if (frame) this.checkFrame(frame);
    if (reveal) this.revealedCell = reveal;
    this.regions.get(`cell:${this.revealedCell}`)?.scrollIntoView();
  }

  patchRegion(key, className, length, blocks) {
    const element = this.getRegion(key);
    // A new socket resends every region. Keep the field, which may hold user input.
    if (key.startsWith("field:") && element.firstChild) return;
    if (element.className !== className) element.className = className;
    for (const [index, html] of blocks) {
      const old = element.children[index];
      // Use a placeholder, because parsing may move a region out of this index.
      const placeholder = document.createElement("div");
      old ? old.replaceWith(placeholder) : element.append(placeholder);
      placeholder.replaceWith(this.parseHtml(html));
    }
    while (element.children.length > length) element.lastElementChild.remove();
  }

  parseHtml(html) {
    const template = document.createElement("template");
    template.innerHTML = html;
    const content = document.adoptNode(template.content);
    for (const chart of content.querySelectorAll("[data-figure]")) plot(chart, chart.dataset.figure, { responsive: true });
    for (const details of content.querySelectorAll("[data-cell], [data-panel]")) {
      const id = details.dataset.cell ?? details.dataset.panel;
      details.ontoggle = ({ newState }) => this.send({ do: "unfold", id, open: newState === "open" });
    }
    for (const slot of content.querySelectorAll("[data-slot]")) slot.replaceWith(this.getRegion(slot.dataset.slot));
    return content.firstElementChild;
  }

  // A rerun is usually already pending, so wait before requesting one.
  checkFrame(frame) {
    this.serverFrame = frame;
    clearTimeout(this.frameTimer);
    this.frameTimer = setTimeout(() => {
      if (!this.serverFrame || this.serverFrame === this.frame) return;
      // Streamlit can drop a prompt that it is sending if another rerun follows immediately.
      if (performance.now() - this.submittedAt < 1500) this.checkFrame(this.serverFrame);
      else this.sendToStreamlit({ do: "refresh" });
    }, 250);
  }

  sendToStreamlit(click) {
    this.mounts.get("notebook")?.setTriggerValue("click", click);
  }

  buildLink({ do: _, ...target }) {
    return `${location.origin}/?${new URLSearchParams({ notebook: this.notebook, ...target })}`;
  }

  handleClick(event) {
    const button = event.target.closest("button");
    // Other buttons open a popover, copy a code block or belong to a chart.
    if (!button?.dataset.do) return;
    const click = { ...button.dataset };
    if (click.do === "copy") return copyToClipboard(button, fetch(`/live/text/${this.notebook}/${click.id}`).then((r) => r.text()));
    if (click.do === "link") return copyToClipboard(button, Promise.resolve(this.buildLink(click)));
    if (STREAMLIT_ACTIONS.has(click.do)) this.sendToStreamlit(click);
    // The second click of a double click would hit the button that replaced this one.
    else if (event.detail < 2 || button.closest(".bb-pager")) this.send(click);
    button.closest("[popover]")?.hidePopover();
  }
}

async function copyToClipboard(button, text) {
  try {
    const blob = text.then((value) => new Blob([value], { type: "text/plain" }));
    await navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]);
    button.label ??= button.textContent;
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = button.label), 1200);
  } catch {
    showToast("The browser would not let the page copy. Select the text and copy it instead.");
  }
}

function showToast(text) {
  document.querySelector(".bb-toast")?.remove();
  const element = Object.assign(document.createElement("div"), { className: "bb-toast", role: "alert", textContent: text });
  // A popover, to lie above an open dialog.
  Object.assign(document.body.appendChild(element), { popover: "manual" }).showPopover();
  setTimeout(() => element.remove(), 8000);
}
