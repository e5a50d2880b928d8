from ensue.integrations.django import DjangoApp

app = DjangoApp(name="shop")
archive = DjangoApp("archive")
