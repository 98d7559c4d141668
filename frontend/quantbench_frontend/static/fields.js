// A part of a form that can show a problem.

export class Field {
  constructor(name) {
    this.element = document.querySelector(`[data-field="${name}"]`);
    this.control = this.element.querySelector(":is(input, textarea, button, a):not(:disabled)");
    this.message = this.element.querySelector(".problem");
    this.element.addEventListener("input", () => this.clearProblem());
  }

  // `problem.control` is the one at fault, where a field has several.
  showProblem(problem) {
    problem.showIn(this.message);
    (problem.control ?? this.control).setAttribute("aria-invalid", "true");
  }

  clearProblem() {
    this.message.replaceChildren();
    for (const each of this.element.querySelectorAll("[aria-invalid]"))
      each.removeAttribute("aria-invalid");
  }

  focus(control = this.control) {
    unfold(control);
    control.focus({ preventScroll: true });
    this.message.scrollIntoView({ block: "center" });
  }
}

export function unfold(element) {
  element.closest("details")?.setAttribute("open", "");
}
