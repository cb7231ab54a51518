// The still picture is for readers whose browser cannot draw the scene.
if (document.createElement("canvas").getContext("webgl2")) document.getElementById("still").remove();
