// The open dialog. Python renders it, and this class sends its field values and button presses.
class Dialog {
  // The key of the visible region, or "".
  key = "";

  constructor(send) {
    this.send = send;
    const element = (this.element = document.body.appendChild(document.createElement("dialog")));
    element.className = "bb";
    element.setAttribute("aria-labelledby", "bb-dialog-title");
    element.oncancel = () => this.dismiss();
    element.onmousedown = ({ target, detail }) => {
      // An accidental click on the backdrop must not discard input.
      if (target === element && detail === 1 && !element.querySelector("[data-touched] :is(textarea, [autocomplete], [type=number])")) this.dismiss();
    };
    element.oninput = ({ target }) => {
      target.closest(".bb-field").dataset.touched = "";
      if (target.list) this.datalistInput = target;
      if (target.matches("[type=search], [list]")) this.sendInput();
    };
    element.onchange = () => this.sendInput();
    element.onclick = ({ target, detail }) => {
      const button = target.closest("button");
      if (button?.matches(".bb-close")) this.dismiss();
      else if (button?.dataset.press && detail < 2 && (!button.matches(".bb-primary") || this.isValid())) this.sendInput(button.dataset.press);
    };
    element.onkeydown = (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape") this.handleEscape(event);
      if (event.key === "Enter" && !event.repeat) this.handleEnter(event);
    };
    element.onkeyup = ({ key }) => {
      if (key === "Escape") this.datalistInput = undefined;
    };
  }

  handleEscape(event) {
    // A page cannot detect an open datalist, so the first Escape after typing is left to the browser.
    if (event.target === this.datalistInput) return event.preventDefault();
    // In a search field, Escape would only clear the query.
    if (event.target.type === "search") this.dismiss();
  }

  handleEnter({ target, ctrlKey, metaKey }) {
    const isSubmit = target.matches("input:not([type=file])") || (target.matches("textarea") && (ctrlKey || metaKey));
    if (!isSubmit || !this.isValid()) return;
    this.sendInput(target.closest(".bb-field").id);
    // The next search then replaces this one.
    if (target.type === "search") target.select();
  }

  show(key, region) {
    if (key === this.key || key === this.dismissedKey) return;
    this.key = key;
    this.opener = document.activeElement;
    this.element.replaceChildren(region);
    this.element.showModal();
    // By default the browser may focus a scroll container, or a tab other than the selected one.
    const first = region.querySelector("[autofocus]") ?? region.querySelector("input:not([type=radio]), :checked, textarea, select, button");
    first.focus();
    if (first.type === "text") first.select();
    if (first.type === "textarea") first.selectionStart = first.value.length;
  }

  hide() {
    if (!this.key) return;
    this.key = "";
    this.element.close();
    this.element.replaceChildren();
    if (this.opener.isConnected) return;
    const opener = findReplacement(this.opener, document);
    opener ? opener.focus({ preventScroll: true }) : focusPromptBox();
  }

  dismiss() {
    if (!this.key) return;
    // An autosaving text area still has the focus, so its change event has not fired.
    this.sendInput("", "close");
    this.dismissedKey = this.key;
    this.hide();
  }

  isValid() {
    return [...this.element.querySelectorAll("input")].every((input) => !input.checkVisibility() || input.reportValidity());
  }

  // Every edited field is sent each time, so the next message recovers one that was lost with its socket.
  async sendInput(pressed = "", action = "report") {
    const [dialog, values] = [this.key.slice("dialog:".length), {}];
    for (const field of this.element.querySelectorAll("[data-touched]")) {
      const controls = [...field.querySelectorAll("input, textarea, select")];
      const [file] = (pressed && controls[0].files) || [];
      if (file) values[field.id] = [file.name, (await file.slice(0, +controls[0].dataset.bytes).bytes()).toBase64()];
      else values[field.id] = controls.filter(hasSubmittableValue).map((control) => control.value.toWellFormed());
    }
    if (dialog) this.send({ do: action, dialog, values, pressed });
  }
}

function hasSubmittableValue(control) {
  return control.checked || !["checkbox", "radio", "file"].includes(control.type);
}
