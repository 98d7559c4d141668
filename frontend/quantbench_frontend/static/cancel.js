// The cancel button. The next refresh shows the run as cancelled, and takes the button away.

import { post } from "./api.js";

const button = document.getElementById("cancel");
const message = document.getElementById("cancel-problem");

button?.addEventListener("click", async () => {
  message.replaceChildren();
  button.disabled = true;
  try {
    await post(button.dataset.path);
  } catch (problem) {
    problem.showIn(message);
    button.disabled = false;
  }
});
