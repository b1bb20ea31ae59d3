// The buttons above the form act on the saved schedule and leave the page, which would discard any edits.
"use strict";
document.getElementById("schedule_form").addEventListener("input", () => {
  document.getElementById("saved-actions")?.setAttribute("disabled", "");
});
