// Shows the number of problems in the tab's title.
"use strict";
{
  const title = document.title;

  function countInTitle() {
    const problems = Number(document.getElementById("verdict").dataset.problems);
    document.title = problems ? `(${problems}) ${title}` : title;
  }

  document.addEventListener("seawall:updated", countInTitle);
  countInTitle();
}
